"""Each test may do what it likes. Any driver will do in place of psql."""

import subprocess


def sql(database: str, statement: str) -> str:
    return subprocess.check_output(["psql", "-XAtc", statement, database], text=True).strip()


def test_closing_every_account(database: str) -> None:
    assert sql(database, "DELETE FROM accounts") == "DELETE 10000"
    assert sql(database, "SELECT count(*) FROM accounts") == "0"


def test_the_money_is_all_there(database: str) -> None:
    assert sql(database, "SELECT sum(balance) FROM accounts") == "1000000"
