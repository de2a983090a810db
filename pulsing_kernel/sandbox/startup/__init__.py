"""A folder for PYTHONPATH, through which every Python in a sandbox finds `sitecustomize`."""
