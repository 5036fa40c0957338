"""The paths that ranks took through their code, and where those parted."""
