"""What the archive holds. Each method is a job for its Database."""

import time
from sqlite3 import Connection, Row
from typing import Any

import msgspec

from pulsing_kernel.node.generations.database import Database, now
from pulsing_kernel.protocol import generations as bodies
from pulsing_kernel.protocol.errors import Code, ServiceError, nearest
from pulsing_kernel.protocol.generations import Json, Program, Record, Signature, Stage

_PAGE_BYTES = 4 << 20
_WITHOUT_ITS_NODE = {
    **dict.fromkeys(["proposed", "validated", "staged", "checked"], "abandoned"),
    **dict.fromkeys(["active", "canary"], "stopped"),
}
_SHOWN = "service", "number", "parent", "created", "digest", "language", "error", "note"
_GENERATIONS = """
    SELECT generations.*, score {texts} FROM generations {join}
    LEFT JOIN scores ON (scores.service, scores.number) = (:id, generations.number)
        AND evaluator = coalesce(:evaluator, (
            SELECT evaluator FROM runs WHERE service = :id ORDER BY saved DESC LIMIT 1))
    WHERE generations.service = :id AND generations.number """
_BRIEF = _GENERATIONS.format(texts="", join="")
_WHOLE = _GENERATIONS.format(
    texts=", source, settings, lock, manifest, logs", join="JOIN texts USING (service, number)"
)


class Archive(Database):
    def services(self, db: Connection) -> tuple[str, dict[str, Json]]:
        """A token that changes when the archive does, and a summary of each service."""
        rows = db.execute("SELECT service, generations FROM services ORDER BY service")
        found = {name: {"generations": count, "run": None} for name, count in rows}
        for run in db.execute("SELECT * FROM runs ORDER BY saved"):
            progress = {"steps": run["steps"], "done": run["done"]}
            found[run["service"]]["run"] = {**progress, "finished": bool(run["finished"])}
        (others,) = db.execute("PRAGMA data_version").fetchone()
        return f"{self.session}.{others}.{db.total_changes}", found

    def basis(self, db: Connection, service: str) -> Json:
        """The contract, the latest generation, and the one that served last."""
        query = "SELECT generations, contract FROM services WHERE service = ?"
        count, contract = db.execute(query, (service,)).fetchone() or (None, None)
        query = """SELECT number FROM generations WHERE service = ? AND served IS NOT NULL
            ORDER BY served DESC LIMIT 1"""
        (served,) = db.execute(query, (service,)).fetchone() or (None,)
        return {"contract": _load(contract), "latest": count, "served": served}

    def get(self, db: Connection, service: str, number: int) -> Json:
        query = {"id": service, "number": number, "evaluator": None}
        if (row := db.execute(f"{_WHOLE} = :number", query).fetchone()) is None:
            latest = self.latest(db, service)
            message = f"{service} has no generation {number}: its latest is {latest}"
            raise ServiceError(Code.NOT_FOUND, message)
        extra = {"manifest": _load(row["manifest"]), "logs": row["logs"] or ""}
        return {**self._describe(row), **_program(row), **extra}

    def latest(self, db: Connection, service: str) -> int:
        if (latest := self.basis(db, service)["latest"]) is None:
            guess = nearest(service, list(self.services(db)[1]))
            raise ServiceError(Code.NOT_FOUND, f"{service} has no generations.{guess}")
        return int(latest)

    def history(self, db: Connection, wanted: bodies.History) -> list[Json]:
        self.latest(db, wanted.id)
        order = "DESC" if wanted.after is None else "ASC"
        select = _WHOLE if wanted.sources else _BRIEF
        query = f"{select} > coalesce(:after, 0) ORDER BY generations.number {order} LIMIT :limit"
        page, size = list[Json](), 0
        for row in db.execute(query, msgspec.structs.asdict(wanted)):
            entry = self._describe(row) | (_program(row) if wanted.sources else {})
            size += len(msgspec.json.encode(entry))
            if page and size > _PAGE_BYTES:
                break
            page.append(entry)
        return page[::-1] if wanted.after is None else page

    def propose(self, db: Connection, proposal: bodies.Propose, serving: list[int]) -> Json:
        """Add a generation, unless one that is serving, or served last, has this very program."""
        service, program = proposal.id, proposal.program
        basis = self.basis(db, service)
        current = serving or [basis["served"]] * (basis["served"] is not None)
        for number in current if proposal.reuse else ():
            if self._has(db, service, number, program):
                return {**basis, "number": number, "known": True}
        number = max([basis["latest"] or 0, *serving]) + 1
        db.execute(
            """INSERT INTO services VALUES (?, ?, NULL)
                ON CONFLICT (service) DO UPDATE SET generations = excluded.generations""",
            (service, number),
        )
        parent = proposal.parent or (current[0] if current else None)
        about = parent, now(), program.digest, program.language, self.session
        db.execute(
            """INSERT INTO generations (service, number, parent, created, digest, language,
                session, stages, state) VALUES (?, ?, ?, ?, ?, ?, ?, ?, 'proposed')""",
            (service, number, *about, _dump([Stage("propose")])),
        )
        db.execute(
            "INSERT INTO texts VALUES (?, ?, NULL, NULL, ?, ?, ?)",
            (service, number, _dump(program.settings), _dump(program.lock), program.source),
        )
        return {**basis, "number": number, "known": False}

    def record(self, db: Connection, *records: Record) -> None:
        for record in records:
            key = record.id, record.number
            where = "WHERE service = ? AND number = ?"
            row = db.execute(f"SELECT stages FROM generations {where}", key).fetchone()
            if row is None:  # the archive has been deleted since
                continue
            db.execute(
                f"""UPDATE generations SET stages = ?, state = coalesce(?, state),
                    error = coalesce(?, error) {where}""",
                (_dump(_load(row[0]) + record.stages), record.state, record.error, *key),
            )
            if record.logs or record.interface:
                logs = (record.logs or "")[-bodies.MAX_LOG_CHARACTERS :] or None
                db.execute(
                    f"""UPDATE texts SET logs = coalesce(?, logs), manifest = coalesce(?, manifest)
                        {where}""",
                    (logs, _dump(record.interface), *key),
                )
            if record.contract:
                self.promise(db, record.id, record.contract, force=True)
            if record.score is not None:
                score = *key, record.evaluator, record.score
                db.execute("INSERT OR REPLACE INTO scores VALUES (?, ?, ?, ?)", score)
            if record.step:
                query = "UPDATE runs SET done = done + 1 WHERE service = ? AND evaluator = ?"
                db.execute(query, (record.id, record.evaluator))

    def begin(self, db: Connection, new: Record, old: int | None) -> int | None:
        """A generation begins to serve, after `old`. Gives where a rollback of it leads."""
        key, active = (new.id, new.number), new.state == "active"
        last = self.basis(db, new.id)["served"] if active else None
        if last not in (None, new.number):  # in the same transaction, so that a kill leaves one
            query = """UPDATE generations SET state = 'retired'
                WHERE service = ? AND number = ? AND state IN ('active', 'stopped')"""
            db.execute(query, (new.id, last))
        self.record(db, new)
        where = "WHERE service = ? AND number = ?"
        row = db.execute(f"SELECT served, replaced FROM generations {where}", key).fetchone()
        served, replaced = row or (None, None)
        if old not in (None, new.number) or not served:
            replaced = old or last
        db.execute(
            f"""UPDATE generations SET session = ?, error = NULL, note = ?, served = ?, replaced = ?
                {where}""",
            (
                self.session,
                new.stages[-1].detail,
                time.time_ns() if active else served,
                replaced,
                *key,
            ),
        )
        return replaced

    def promise(self, db: Connection, service: str, contract: list[Signature], force: bool) -> None:
        db.execute(
            "UPDATE services SET contract = ? WHERE service = ? AND (? OR contract IS NULL)",
            (_dump(contract), service, force),
        )

    def runs(self, db: Connection, service: str) -> list[Json]:
        query = "SELECT * FROM runs WHERE service = ? ORDER BY saved DESC LIMIT 1000"
        return [dict(run) for run in db.execute(query, (service,))]

    def save_run(self, db: Connection, run: bodies.Run) -> None:
        self.latest(db, run.id)
        values = *msgspec.structs.astuple(run), time.time_ns()
        db.execute("INSERT OR REPLACE INTO runs VALUES (?, ?, ?, ?, ?, ?, ?)", values)

    def _has(self, db: Connection, service: str, number: int, program: Program) -> bool:
        query = "SELECT source, settings, lock FROM texts WHERE service = ? AND number = ?"
        row = db.execute(query, (service, number)).fetchone()
        texts = program.source, _dump(program.settings), _dump(program.lock)
        return row is not None and tuple(row) == texts

    def _describe(self, row: Row) -> Json:
        state = row["state"]
        if state in _WITHOUT_ITS_NODE and not self.is_alive(row["session"]):
            state = _WITHOUT_ITS_NODE[state]
        return {
            **{name: row[name] for name in _SHOWN},
            "state": state,
            "ours": row["session"] == self.session,
            "score": row["score"],
            "served": row["served"] is not None,
            "stages": _load(row["stages"]),
        }


def _program(row: Row) -> Json:
    return {"source": row["source"], "settings": _load(row["settings"]), "lock": _load(row["lock"])}


def _dump(value: object) -> str | None:
    return None if value is None else msgspec.json.encode(value).decode()


def _load(text: str | None) -> Any:
    return None if text is None else msgspec.json.decode(text)
