"""Whether the int8 kernels give the same maps on a processor without VNNI, which valgrind emulates.

python benchmarks/non_vnni_parity.py IMAGE [MODEL ...]
"""

import io
import subprocess
import sys

import numpy as np

from popout.inference.registry import list_builtin_models

PREDICTION_SCRIPT = """
import io, sys, numpy, popout
from numpy._core._multiarray_umath import __cpu_features__ as features
maps = [popout.load(name, threads=1).predict(sys.argv[1]).map for name in sys.argv[2:]]
numpy.savez(file := io.BytesIO(), maps=maps, has_avx512=features["AVX512F"])
sys.stdout.buffer.write(file.getvalue())
"""


def main():
    names = sys.argv[2:] or list_builtin_models()
    command = [sys.executable, "-c", PREDICTION_SCRIPT, sys.argv[1], *names]
    native, emulated = (
        np.load(io.BytesIO(subprocess.check_output([*emulator, *command])))
        for emulator in ([], ["valgrind", "--tool=none", "--quiet"])
    )
    print(f"AVX-512, native: {native['has_avx512']}; emulated: {emulated['has_avx512']}\n")
    print("| Model | Mean difference, levels of 255 | Pixels on the other side of 0.5 |\n|---|--:|--:|")
    for name, a, b in zip(names, native["maps"], emulated["maps"], strict=True):
        print(f"| `{name}` | {255 * np.abs(a - b).mean():.3f} | {np.mean((a > 0.5) != (b > 0.5)):.3%} |")


if __name__ == "__main__":
    main()
