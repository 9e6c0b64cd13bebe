"""The database: connections, opening and upgrading it, users' queries, files kept in it, and backups."""
