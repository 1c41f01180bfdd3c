"""`lanewise.bench` and `lanewise.sweep`: how fast a call is, against what its device can do."""
