"""Writers of hives, ASDF files and exports."""
