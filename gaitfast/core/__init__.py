"""What every layer needs: devices, ranks, progress, files, names and tables."""
