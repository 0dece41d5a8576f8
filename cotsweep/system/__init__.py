"""Facts about this machine and this installation, found without torch or Ray."""
