"""Answer prompts on a Dask cluster whose workers share one rate limit through Redis.

    pip install ".[redis]" "dask[distributed]"
    python examples/dask_batch.py prompts.txt --base-url https://api.deepseek.com \\
        --key-name DEEPSEEK_API_KEY --model deepseek-flash --redis-url redis://127.0.0.1:6379/0

It reads one prompt from each line, and prints one JSON object for each, in the same order.
"""

import argparse
import json
import sys
from pathlib import Path

from distributed import Client, LocalCluster

from llmbay import Kernel
from llmbay_batch import Result, complete_many

PROMPTS_IN_A_TASK = 10


def answer(prompts: list[str], kernel: Kernel, model: str) -> list[Result]:
    """Runs on a worker. Replies and errors pickle, so they come back whole."""
    return list(complete_many(kernel, prompts, model=model))


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("prompts", type=Path, help="a text file with one prompt on each line")
    parser.add_argument("--base-url", required=True, help="an OpenAI-compatible endpoint")
    parser.add_argument("--key-name", help="the name of its key, which each worker looks up")
    parser.add_argument("--model", required=True)
    parser.add_argument("--redis-url", required=True)
    parser.add_argument("--requests-per-minute", type=float, default=500)
    parser.add_argument("--workers", type=int, default=4)
    return parser.parse_args()


def main() -> int:
    args = parse_arguments()
    lines = args.prompts.read_text(encoding="utf-8-sig").split("\n")
    prompts = [line for line in lines if line.strip()]
    chunks = [prompts[i : i + PROMPTS_IN_A_TASK] for i in range(0, len(prompts), PROMPTS_IN_A_TASK)]
    route = {
        "base_url": args.base_url,
        "api_key_env": args.key_name,
        "limits": {"requests_per_minute": args.requests_per_minute, "redis_url": args.redis_url},
    }
    settings = {"openai": {"routes": {"shared": route}}}
    model = f"shared/{args.model}"

    failed = 0
    with (
        Kernel(settings) as kernel,
        LocalCluster(
            n_workers=args.workers, threads_per_worker=1, dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        # A kernel pickles as its arguments, so this gives each worker one of its own to keep.
        on_workers = client.scatter(kernel, broadcast=True, hash=False)
        for task in client.map(answer, chunks, kernel=on_workers, model=model, pure=False):
            for result in task.result():
                failed += result.error is not None
                outcome = (
                    {"text": result.reply.text} if result.reply else {"error": str(result.error)}
                )
                print(json.dumps({"prompt": result.prompt, **outcome}))
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
