"""A program with no CUDA of its own: `host.py load LIBRARY` or `host.py spawn PROGRAM`."""

import ctypes
import subprocess
import sys

if __name__ == "__main__":
    action, path = sys.argv[1:]
    sys.exit(ctypes.CDLL(path).carry_on() if action == "load" else subprocess.call([path]))
