"""What `notebook-spawn` needs to run a notebook's function in spawned ranks."""

PATCH_ID = "notebook-spawn"
