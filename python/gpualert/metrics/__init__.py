"""A job's figures: `log` reads them from its output, and `results` from the files it wrote."""
