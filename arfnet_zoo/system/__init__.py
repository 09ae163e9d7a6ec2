"""The machine: its device, processes, progress bars, downloads and files."""
