"""Each module here has `install(torch)`, called once torch is imported. Found by being here."""
