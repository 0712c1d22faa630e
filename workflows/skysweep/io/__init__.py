"""Reading and writing tables: formats, column roles, units and known catalogues."""
