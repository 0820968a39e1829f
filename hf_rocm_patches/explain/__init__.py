"""From a log or an exception to the problems and patches that it shows."""
