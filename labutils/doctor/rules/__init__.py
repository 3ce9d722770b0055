"""A rule returns a finding, returns None if all is well, or raises Unknown with the reason."""
