"""A user-extensible tree of names: the tags of objects, or the classes of detections."""

import re
import uuid
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace

from skysweep.core.errors import SkysweepError
from skysweep.labels.database import LabelChange

MAX_NAME_CHARACTERS, MAX_DEPTH, MAX_TERMS = 80, 8, 5000
ARTEFACT = "artefact"
# The goal of a search that is not for a particular tag.
DEFAULT_GOAL = "interesting"
# A standard tag's id is its initial name, and does not change if it is renamed.
STANDARD_TAGS = {
    "variable": "eclipsing binary, RR Lyrae, Cepheid, delta Scuti, long-period, rotating, young star, cataclysmic",
    "transient": "supernova, tidal disruption, nova, flare, microlensing",
    "AGN": "quasar, blazar",
    ARTEFACT: "ghost, spike, track, bad column, cosmic ray, saturation, defocusing, frame edge, blend",
    "planet": "",
    "stream": "",
    "uncertain": "",
}


@dataclass(frozen=True)
class Term:
    name: str
    parent: str | None = None
    merged_into: str | None = None
    real: bool = False  # of a class: whether its detections are astrophysical


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold().replace("artifact", ARTEFACT)


class Taxonomy:
    """Terms by id. The editing methods return a change to record, which `apply_definition` then applies."""

    def __init__(self, noun: str) -> None:
        self.noun, self.kind = noun, f"{noun} definition"
        self.terms: dict[str, Term] = {}
        self._by_name: dict[str, str] = {}

    def apply_definition(self, key: str, value: dict) -> None:
        if previous := self.terms.get(key):
            self._by_name.pop(_normalize_name(previous.name), None)
        self.terms[key] = term = Term(**value)
        self._by_name[_normalize_name(term.name)] = key

    def get_canonical_key(self, key: str) -> str:
        """Return `key`, or the key of the term that it was merged into."""
        while merged := self.terms[key].merged_into:
            key = merged
        return key

    def find_key(self, name: str) -> str | None:
        """Return the canonical key for `name`, ignoring case. The name of a merged term resolves to its target."""
        key = self._by_name.get(_normalize_name(name))
        return key and self.get_canonical_key(key)

    def require_key(self, name: str) -> str:
        if key := self.find_key(name):
            return key
        names = [self.terms[key].name for key, _ in self.iterate_terms()]
        raise SkysweepError(f"There is no {self.noun} {name[:80]!r}. There are: {', '.join(names[:60]) or 'none'}.")

    def get_lineage(self, key: str | None) -> list[str]:
        """Return the canonical key of a term, followed by those of its ancestors."""
        keys = []
        while key:
            keys.append(self.get_canonical_key(key))
            key = self.terms[keys[-1]].parent
        return keys

    def get_path(self, key: str) -> str:
        return "/".join(self.terms[ancestor].name for ancestor in reversed(self.get_lineage(key)))

    def iterate_terms(self) -> Iterator[tuple[str, int]]:
        """Yield the key and depth of each canonical term, in pre-order."""
        order = {key: index for index, key in enumerate(self.terms)}
        lineages = [self.get_lineage(key) for key, term in self.terms.items() if not term.merged_into]
        for keys in sorted(lineages, key=lambda keys: [order[key] for key in reversed(keys)]):
            yield keys[0], len(keys) - 1

    def create_term(self, name: str, parent: str | None = None, real: bool = False) -> LabelChange:
        if len(self.terms) >= MAX_TERMS:
            raise SkysweepError(f"A label base takes up to {MAX_TERMS:,} names of one kind.")
        return self._build_change(uuid.uuid4().hex, Term(name, parent, real=real))

    def edit_term(self, key: str, **fields: object) -> LabelChange:
        return self._build_change(key, replace(self.terms[key], **fields))  # type: ignore[arg-type]

    def _build_change(self, key: str, term: Term) -> LabelChange:
        name = " ".join(term.name.split())
        if (
            not _normalize_name(name)
            or len(name) > MAX_NAME_CHARACTERS
            or re.search(r"[/;,|]", name)
            or not name.isprintable()
        ):
            raise SkysweepError(f"A name has 1 to {MAX_NAME_CHARACTERS} characters, and none of / ; , |")
        if self._by_name.get(_normalize_name(name), key) != key or _normalize_name(name) == DEFAULT_GOAL:
            raise SkysweepError(f"The name {name!r} is taken.")
        ancestors = self.get_lineage(term.merged_into or term.parent)
        if key in ancestors:
            raise SkysweepError(f"{name!r} cannot be moved or merged into itself or one of its descendants.")
        depths = (
            [keys.index(key) for keys in map(self.get_lineage, self.terms) if key in keys] if key in self.terms else []
        )
        if len(ancestors) + max(depths, default=0) + (not term.merged_into) > MAX_DEPTH:
            raise SkysweepError(f"The tree may be {MAX_DEPTH} deep at most.")
        return LabelChange(None, self.kind, key, asdict(replace(term, name=name)))


def define_standard_tags(taxonomy: Taxonomy) -> Iterator[LabelChange]:
    for parent, children in STANDARD_TAGS.items():
        yield LabelChange(None, taxonomy.kind, parent, asdict(Term(parent)))
        for child in filter(None, children.split(", ")):
            yield LabelChange(None, taxonomy.kind, child, asdict(Term(child, parent)))
