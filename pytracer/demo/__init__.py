"""`pytracer demo`: small real jobs with a planted fault."""
