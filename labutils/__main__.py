"""`python -m labutils`, for when the `labutils` command is not on the PATH."""

from labutils.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
