"""Reading the metadata of source files and of bases, whatever their format. `registry` is the way in."""
