import subprocess
import sys

import c2jax


def test_the_public_names_are_deliberate():
    classes = ["BlobError", "Error", "FormatError", "Model", "OperatorError", "Workspace"]
    functions = ["as_function", "check_gradients", "gradients", "load_blobs", "load_model", "load_net", "operator"]
    assert c2jax.__all__ == [*classes, *functions, "ops", "run", "save_blobs"]


def test_importing_changes_no_jax_setting_and_loads_nothing_heavy():
    script = (
        "import sys, jax; before = dict(jax.config.values); import c2jax; "
        "assert all(jax.config.values[name] == value for name, value in before.items()); "
        "assert not {'flax', 'torch', 'lmdb', 'c2jax.compat'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
