"""The offline page. Python chooses and packs what is shown; the scripts in assets/ draw it."""
