"""All of depute's tests. README.md says what is in each folder.

This file makes `tests` a regular package. Without it, `import tests` would find the unrelated
package of that name that tosa-tools installs.
"""

from pathlib import Path

ROOT = Path(__file__).parents[1]
RELEASED = ROOT / "tests/released_files"
