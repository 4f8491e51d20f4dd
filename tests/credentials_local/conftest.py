import threading

import keyring
import keyring.backend
import pytest

from settings_fixtures import *  # noqa: F403


class Vault(keyring.backend.KeyringBackend):
    priority = 0

    def __init__(self):
        self.stored, self.askers = {}, []
        self.unlocked = threading.Event()
        self.unlocked.set()

    def get_password(self, service, name):
        self.askers.append(threading.current_thread())
        self.unlocked.wait()
        if isinstance(found := self.stored.get((service, name)), Exception):
            raise found
        return found

    def set_password(self, service, name, password):
        self.stored[service, name] = password

    def delete_password(self, service, name):
        del self.stored[service, name]


@pytest.fixture
def vault():
    earlier, vault = keyring.get_keyring(), Vault()
    keyring.set_keyring(vault)
    yield vault
    vault.unlocked.set()
    keyring.set_keyring(earlier)
