"""What problems are written with, and what several topics share."""
