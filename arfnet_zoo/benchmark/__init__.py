"""The papers' data sets, and running every task of one."""
