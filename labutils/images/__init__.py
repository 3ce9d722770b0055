"""Which files, which labels: scanning, Kaggle downloads and stand-ins."""
