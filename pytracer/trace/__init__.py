"""The one model that every source of evidence becomes, and its file format."""
