"""Benchmark fdepth against peer libraries. Use an idle machine, and install the peers first:

pip install torch jax onnxruntime
env -u OPENBLAS_CORETYPE -u OPENBLAS_L2_SIZE python benchmarks/run.py
"""

import argparse

import api
import commands
import kernel
import steps

SUITES = ("commands", "api", "steps", "kernel")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", choices=SUITES, action="append", help="run only this suite; repeatable")
    parser.add_argument("--full", action="store_true", help="add large inputs, 16 more models, bfloat16 and stock MLX")
    args = parser.parse_args()
    suites = args.only or SUITES
    if "commands" in suites:
        commands.main(large=args.full)
    if "api" in suites:
        api.main()
    if "steps" in suites:
        steps.main(args.full)
    if "kernel" in suites:
        kernel.main()


if __name__ == "__main__":
    main()
