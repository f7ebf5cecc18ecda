"""What `import caffe2` finds in a process that has not called `c2jax.compat.install()`. It gives way to that."""

import sys

from c2jax.compat import install

del sys.modules["caffe2"]
install()
