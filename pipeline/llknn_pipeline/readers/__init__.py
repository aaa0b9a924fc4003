"""Users' files as blocks of rows. `formats.read` is the way in; nothing is imported here."""
