"""The entry point of the `pipe` command, and of `python -m pipeline_cli`."""

import gc


def main() -> None:
    # Importing makes no garbage, and looking for it takes a tenth of the time.
    gc.disable()
    try:
        from pipeline_cli.cli import app
        from pipeline_cli.cli.process import run_process
    except KeyboardInterrupt:
        raise SystemExit(130) from None
    gc.freeze()
    gc.enable()
    run_process(app)


if __name__ == "__main__":
    main()
