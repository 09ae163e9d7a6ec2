"""Pure functions of features and scores. Nothing here knows of jobs, processes or guides."""
