"""The subcommands. Each is a thin call of one public function, which owns the defaults."""
