"""Saves to settings.yaml, made in all the ways that people and platforms make them."""

import errno
import gc
import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
import time

import psutil
import pytest

from llmbay import Kernel, SettingsError
from llmbay_settings_file import SettingsFile

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs leases or inotify")


def at(host):
    return f"echo:\n  api_key_env: GATEWAY_KEY\n  base_url: https://{host}\n"


def inotify_instances():
    links = (entry.path for entry in os.scandir("/proc/self/fd"))
    return sum("inotify" in os.path.realpath(link) for link in links)


@pytest.fixture(scope="module", autouse=True)
def seasoned_watcher(tmp_path_factory):
    """A watcher polls for its first moments. These tests are about what it does after that."""
    kernel = Kernel(plugins=[SettingsFile], discover=False, home=tmp_path_factory.mktemp("other"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("llmbay_files._events._START_AFTER", 0.1)
        patch.setattr("llmbay_files._events._STEP_MS", 25)
        patch.setattr("llmbay_files._events._POLL_WITH_EVENTS_MS", 200)
        kernel.status()
        deadline = time.monotonic() + 10
        while sys.platform == "linux" and not inotify_instances():
            assert time.monotonic() < deadline
            time.sleep(0.02)
        yield
        kernel.close()


def test_no_file_means_defaults_and_creates_nothing(start, llmbay_home):
    assert start().complete("?", model="echo/m").text == "None None"
    assert list(llmbay_home.iterdir()) == []


def test_renames_over_the_file_go_live_time_after_time(start, echo, settings, save):
    save(settings, at("a"))
    start()
    for host in "bcd":
        save(settings, at(host))
        echo.wait_for_url(f"https://{host}")
    save(settings, at("e"))
    save(settings, at("f"))
    echo.wait_for_url("https://f")


def test_a_write_in_place_goes_live_though_size_and_time_are_the_same(start, echo, settings):
    settings.write_text(at("a"))
    start()
    before = settings.stat()
    settings.write_text(at("b"))
    os.utime(settings, ns=(before.st_atime_ns, before.st_mtime_ns))
    echo.wait_for_url("https://b")


def test_a_folder_made_after_start_up_is_watched_and_so_is_its_successor(start, echo, tmp_path):
    home = tmp_path / "not" / "yet"
    start(home=home)
    for host in "ab":
        shutil.rmtree(tmp_path / "not", ignore_errors=True)
        home.mkdir(parents=True)
        (home / "settings.yaml").write_text(at(host))
        echo.wait_for_url(f"https://{host}")


def test_a_linked_file_is_followed_and_so_is_a_new_link(start, echo, settings, save, tmp_path):
    save(tmp_path / "real.yaml", at("a"))
    settings.symlink_to(tmp_path / "real.yaml")
    start()
    save(tmp_path / "real.yaml", at("b"))
    echo.wait_for_url("https://b")
    save(tmp_path / "other.yaml", at("c"))
    settings.unlink()
    settings.symlink_to(tmp_path / "other.yaml")
    echo.wait_for_url("https://c")


def test_a_config_map_and_secret_swap_as_one(start, echo, llmbay_home):
    def mount(host):
        version = llmbay_home / f"..{host}"
        version.mkdir()
        (version / "settings.yaml").write_text(at(host))
        (version / "credentials.yaml").write_text(f"GATEWAY_KEY: key-{host}\n")
        (version / "credentials.yaml").chmod(0o444)
        (llmbay_home / "..data_tmp").symlink_to(version.name)
        (llmbay_home / "..data_tmp").replace(llmbay_home / "..data")

    mount("a")
    for name in ("settings.yaml", "credentials.yaml"):
        (llmbay_home / name).symlink_to(f"..data/{name}")
    kernel = start()
    for old, new in ("ab", "bc"):
        mount(new)
        shutil.rmtree(llmbay_home / f"..{old}")
        assert kernel.complete("?", model="echo/m").text == f"https://{new} key-{new}"
    mount("d")
    echo.wait_for_url("https://d")
    assert echo.refusals == []


def test_a_change_that_makes_no_event_is_found_by_polling(start, echo, settings, tmp_path):
    settings.write_text(at("a"))
    os.link(settings, tmp_path / "second name")  # writes to it are reported to its folder only
    start()
    time.sleep(0.05)  # past the look that follows a start
    (tmp_path / "second name").write_text(at("b"))
    echo.wait_for_url("https://b")


@pytest.mark.parametrize(
    ("damage", "reason"),
    [
        (lambda path: path.unlink(), "is gone"),
        (lambda path: path.write_text(""), "is empty"),
        (lambda path: path.write_text("# my settings\n"), "is empty"),
        (lambda path: path.write_text(at("gateway.example.com")[:-5]), "cut short"),
        (lambda path: path.write_bytes(b"\0" * 80), "control character"),
    ],
)
def test_a_damaged_file_never_goes_live(start, echo, settings, save, damage, reason):
    save(settings, at("gateway.example.com"))
    kernel = start()
    damage(settings)
    assert reason in kernel.reload().refused["settings.yaml"]
    save(settings, at("b"))
    echo.wait_for_url("https://b")
    assert echo.urls == ["https://gateway.example.com", "https://b"]
    assert kernel.status().refused == {}


def test_a_file_may_lose_its_last_lines_on_purpose(start, echo, settings):
    settings.write_text(at("a") + "model: echo/m\n")
    kernel = start()
    settings.write_text(at("a"))
    assert kernel.reload().model is None


def test_braces_ask_for_the_defaults(start, echo, settings, save):
    save(settings, "model: echo/m\n")
    kernel = start()
    save(settings, "{}\n")
    echo.wait_for(lambda: len(echo.urls) == 2)
    assert kernel.status().model is None


@linux_only
def test_a_file_that_is_still_open_waits_however_well_it_parses(start, echo, settings):
    settings.write_text(at("a"))
    start()
    first, last = at("b").split("  base")
    with settings.open("w") as writer:
        print(first, end="", file=writer, flush=True)
        echo.wait_for_refusal("open for writing")
        writer.write("  base" + last)
    echo.wait_for_url("https://b")
    assert echo.urls == ["https://a", "https://b"]


@linux_only
def test_the_writer_of_another_users_file_gets_longer(start, echo, settings, monkeypatch):
    def no_lease(*arguments):
        raise OSError(errno.EACCES, "only the owner may take a lease")

    monkeypatch.setattr("fcntl.fcntl", no_lease)
    settings.write_text(at("a"))
    start()
    first, last = at("b").split("  base")
    with settings.open("w") as writer:
        print(first, end="", file=writer, flush=True)
        time.sleep(0.4)
        writer.write("  base" + last)
    echo.wait_for_url("https://b")
    assert echo.urls == ["https://a", "https://b"]


@linux_only
def test_start_up_waits_for_a_writer(start, echo, settings):
    first, last = at("a").split("  base")
    writer = settings.open("w")
    print(first, end="", file=writer, flush=True)
    writer.write("  base" + last)
    threading.Timer(0.1, writer.close).start()
    start()
    assert echo.urls == ["https://a"]


@pytest.mark.parametrize(
    "clear",
    [
        lambda path: path.write_text(""),
        lambda path: path.rename(path.with_name("backup")),
    ],
)
def test_a_file_written_line_by_line_goes_live_whole(start, echo, settings, clear):
    settings.write_text(at("a"))
    start()
    clear(settings)
    for line in at("b").splitlines(keepends=True):
        with settings.open("a") as file:
            file.write(line)
        time.sleep(0.02)
    echo.wait_for_url("https://b")
    assert echo.urls == ["https://a", "https://b"]


def test_a_file_that_is_saved_without_a_break_still_gets_through(start, echo, settings):
    settings.write_text(at("a"))
    start()
    deadline = time.monotonic() + 10
    while echo.urls[-1] != "https://b":
        assert time.monotonic() < deadline
        settings.write_text(at("b"))
        time.sleep(0.02)


def test_a_bad_edit_is_reported_once_with_file_line_and_field(start, echo, settings, save, caplog):
    save(settings, at("a"))
    kernel = start()
    save(settings, at("b") + "  maxTokens: many\n")
    echo.wait_for_refusal(f"{settings}:4: echo.max_tokens")
    settings.touch()
    kernel.reload()
    assert echo.urls == ["https://a"]
    assert len(caplog.records) == 1


def test_a_bad_file_at_start_up_raises(start, settings):
    settings.write_text("echo:\n  base_url: [\n")
    with pytest.raises(SettingsError, match=r"settings\.yaml:3: not valid YAML"):
        start()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_the_last_good_settings_and_its_own_watcher(start, echo, settings, save):
    save(settings, at("a"))
    kernel = start()
    settings.unlink()
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def child():
        theirs.send(kernel.status().routes["echo"].base_url)
        echo.wait_for_url("https://b")
        kernel.close()

    process = context.Process(target=child, daemon=True)
    process.start()
    assert ours.poll(10)
    assert ours.recv() == "https://a"
    save(settings, at("b"))
    process.join(10)
    assert process.exitcode == 0
    echo.wait_for_url("https://b")


@linux_only
def test_hundreds_of_kernels_share_one_thread_and_one_inotify(tmp_path):
    gc.collect()
    threads, descriptors = psutil.Process().num_threads(), psutil.Process().num_fds()
    kernels = [
        Kernel(plugins=[SettingsFile], discover=False, home=tmp_path / str(number)).__enter__()
        for number in range(200)
    ]
    assert psutil.Process().num_threads() <= threads + 2
    assert inotify_instances() <= 2  # One may be on its way out.
    assert psutil.Process().num_fds() <= descriptors + 6
    for kernel in kernels:
        kernel.close()


def run(program):
    helpers = """
import os, sys, time, psutil
from pathlib import Path
from llmbay import Kernel
from llmbay_settings_file import SettingsFile
settings = Path(os.environ["LLMBAY_HOME"], "settings.yaml")
settings.write_text("model: a/old\\n")
kernel = Kernel(plugins=[SettingsFile], discover=False)
def wait_for(happened):
    deadline = time.monotonic() + 10
    while not happened():
        assert time.monotonic() < deadline
        time.sleep(0.01)
def soon():
    import llmbay_files._events
    llmbay_files._events._START_AFTER = 0.3
def has_events():
    try:
        return any("inotify" in os.path.realpath(link) for link in Path("/proc/self/fd").iterdir())
    except FileNotFoundError:  # a descriptor was closed meanwhile
        return has_events()
"""
    first = "from gevent import monkey; monkey.patch_all()" if "gevent" in program else ""
    command = [sys.executable, "-W", "error::ResourceWarning", "-c", first + helpers + program]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr


def test_a_brief_process_imports_little_and_closing_ends_the_watcher():
    run("""
with kernel:
    pass
assert not {"watchfiles", "anyio", "filelock"} & set(sys.modules)
wait_for(lambda: psutil.Process().num_threads() == 1)
""")


@linux_only
def test_under_gevent_greenlets_keep_running_and_a_save_goes_live():
    run("""
import gevent
soon()
with kernel:
    wait_for(has_events)
    began = time.monotonic()
    for _ in range(100):
        gevent.sleep(0.001)
    assert time.monotonic() - began < 2  # Each would take a turn of the watcher, were it frozen.
    settings.write_text("model: a/new\\n")
    wait_for(lambda: kernel.status().model == "a/new")
wait_for(lambda: not has_events())
""")


@linux_only
def test_a_shortage_of_descriptors_loses_nothing_and_an_open_kernel_exits_quietly():
    run("""
import logging, resource
soon()
logging.getLogger("llmbay").disabled = True
logging.getLogger("watchfiles").addHandler(logging.StreamHandler())
logging.getLogger("watchfiles").setLevel(logging.DEBUG)
kernel.status()
(draft := settings.with_name("draft")).write_text("model: a/new\\n")
limits = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
draft.replace(settings)
wait_for(lambda: "cannot be read" in str(kernel.status().refused))
time.sleep(0.5)  # past the watcher's first try at events
resource.setrlimit(resource.RLIMIT_NOFILE, limits)
wait_for(lambda: kernel.status().model == "a/new" and has_events())
settings.write_text("model: a/last\\n")
wait_for(lambda: kernel.status().model == "a/last")
""")


def test_a_call_finds_a_save_without_the_watcher(start, echo, settings, monkeypatch):
    monkeypatch.setattr("llmbay_files._watcher._look", lambda file: None)
    settings.write_text(at("a"))
    kernel = start()
    settings.write_text(at("b") + "model: echo/new\n")
    time.sleep(0.15)  # A write in place must have lain still.
    assert kernel.status().model == "echo/new"
    assert echo.urls == ["https://a", "https://b"]
