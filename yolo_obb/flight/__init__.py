"""`Flight`, which joins the camera, tracking, analytics and reporting, and the files that it is read from."""
