"""The `chaski` command."""

import signal
import sys

from chaski import _native


def main() -> int:
    # Python's own handler only sets a flag, which nothing reads while the command runs.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(["chaski", *sys.argv[1:]])


if __name__ == "__main__":
    sys.exit(main())
