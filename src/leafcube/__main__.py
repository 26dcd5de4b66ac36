"""``python -m leafcube``."""

from leafcube.cli import main

if __name__ == "__main__":
    main()
