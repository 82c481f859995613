"""The ledger's SQLite file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from broker.errors import Failed
from broker.ledger.events import Event
from broker.ledger.records import Cluster, replay
from broker.ledger.servers import KIND_PREFIX, Adoption, ServerEvent, replay_servers

FORMAT_VERSION = 1
_EVENT: TypeAdapter[Event] = TypeAdapter(Event)
_SERVER_EVENT: TypeAdapter[ServerEvent] = TypeAdapter(ServerEvent)
_OF_SERVERS = f"kind LIKE '{KIND_PREFIX}%'"
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS events (
    sequence INTEGER PRIMARY KEY, cluster_id TEXT NOT NULL, kind TEXT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS events_of_cluster ON events (cluster_id);
CREATE TRIGGER IF NOT EXISTS no_update BEFORE UPDATE ON events
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
CREATE TRIGGER IF NOT EXISTS no_delete BEFORE DELETE ON events
    BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Ledger:
    """Each call has its own connection and transaction, so threads and processes can share the file."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def append(self, *events: Event | ServerEvent) -> None:
        if not events:
            return
        rows = [(event.cluster_id, event.kind, event.model_dump_json()) for event in events]
        with self._connection() as connection, connection:
            connection.executemany("INSERT INTO events (cluster_id, kind, body) VALUES (?, ?, ?)", rows)

    def clusters(self) -> list[Cluster]:
        """Every launch, oldest first. Own servers are never among them."""
        return self._replay(f"SELECT body FROM events WHERE NOT {_OF_SERVERS} ORDER BY sequence")

    def cluster(self, cluster_id: str) -> Cluster:
        return self._replay("SELECT body FROM events WHERE cluster_id = ? ORDER BY sequence", cluster_id)[0]

    def adoptions(self) -> list[Adoption]:
        """Every cluster of own servers, oldest first."""
        with self._connection() as connection:
            rows = connection.execute(f"SELECT body FROM events WHERE {_OF_SERVERS} ORDER BY sequence")
            return replay_servers(_SERVER_EVENT.validate_json(body) for (body,) in rows)

    def adoption(self, cluster_id: str) -> Adoption:
        return next(found for found in self.adoptions() if found.id == cluster_id)

    def held(self, name: str) -> Adoption | None:
        """The own servers that have this name now."""
        return next((found for found in self.adoptions() if found.name == name and not found.released_at), None)

    def _replay(self, query: str, *parameters: str) -> list[Cluster]:
        with self._connection() as connection:
            return replay(_EVENT.validate_json(body) for (body,) in connection.execute(query, parameters))

    @contextmanager
    def _connection(self) -> Iterator[sqlite3.Connection]:
        try:
            with closing(sqlite3.connect(self._path, timeout=60)) as connection:
                (version,) = connection.execute("PRAGMA user_version").fetchone()
                if version == 0:
                    connection.executescript(_SCHEMA)
                elif version != FORMAT_VERSION:
                    raise Failed(
                        f"The ledger {self._path} has format {version}, and this broker reads format "
                        f"{FORMAT_VERSION}. Upgrade the broker."
                    )
                yield connection
        except (sqlite3.Error, ValidationError) as error:
            raise Failed(
                f"The ledger {self._path} cannot be used: {str(error).splitlines()[0]}. Check its disk and "
                "permissions, or restore it from a backup. Running machines still end at their deadlines."
            ) from None
