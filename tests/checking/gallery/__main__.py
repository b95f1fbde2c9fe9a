"""Print the manual's table: python -m tests.checking.gallery"""

import os

from tests.checking.gallery.table import table

os.environ.setdefault("MEGNB_LOOP_SECONDS", "1")
print(table())
