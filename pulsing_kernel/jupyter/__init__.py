"""What people touch in a notebook: the kernel, the `%pulsing` magics, tables and widgets."""
