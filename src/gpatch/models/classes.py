"""A model's classes, and finding one by name, index or WordNet synset."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence

from gpatch.errors import InputError, suggest


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()


class Classes:
    def __init__(self, descriptions: Sequence[str], synsets: Sequence[str] | None = None) -> None:
        """A description is a class's names, separated by commas."""
        self.descriptions = list(descriptions)
        self.synsets = list(synsets or [""] * len(descriptions))
        self._by_name: dict[str, set[int]] = {}
        for index, description in enumerate(descriptions):
            for name in {description, *description.split(","), self.synsets[index]} - {""}:
                self._by_name.setdefault(_plain(name), set()).add(index)

    @classmethod
    def of_model(cls, count: int, names: Sequence[str] | Mapping[int, str] | None) -> Classes:
        """The model's own names, with synsets if they are ImageNet's. Without names, the count decides."""
        from timm.data import ImageNetInfo, infer_imagenet_subset

        if names is not None:
            names = [
                str(name) for _, name in (sorted(names.items()) if isinstance(names, Mapping) else enumerate(names))
            ]
        if names is not None and len(names) != count:
            raise InputError(f"The model has {count} outputs but {len(names)} class names.")
        background = ["background"] if count == 1001 else []
        subset = infer_imagenet_subset({"num_classes": count - len(background)})
        if subset is None:
            return cls(names or [f"class {index}" for index in range(count)])
        info = ImageNetInfo(subset)
        imagenet = cls([*background, *info.label_descriptions()], [*background, *info.label_names()])
        if names is None or list(names) == imagenet.synsets:
            return imagenet
        agreeing = sum(index in imagenet.matches(name.split(",")[0]) for index, name in enumerate(names))
        return cls(names, imagenet.synsets if agreeing > 0.9 * count else None)

    def __len__(self) -> int:
        return len(self.descriptions)

    def __getitem__(self, index: int) -> str:
        """The short name: ImageNet's descriptions list synonyms, but a user's own name is kept whole."""
        return self.descriptions[index].split(",")[0] if self.synsets[index] else self.descriptions[index]

    def matches(self, word: str | int) -> list[int]:
        """Every class that `word` can mean. A name wins over an index, for models whose classes are numbers."""
        if not isinstance(word, str):
            return [int(word)] if 0 <= word < len(self) else []
        synset = re.match(r"n\d{8}(?!\d)", word.strip().lower())  # also "n01440764 tench" and ImageNet's box lists
        if named := self._by_name.get(_plain(word)) or (synset and self._by_name.get(synset[0])):
            return sorted(named)
        number = re.fullmatch(r"(\d{1,9})(\.0+)?", word.strip())
        return self.matches(int(number[1])) if number else []

    def index(self, word: str | int) -> int:
        match self.matches(word):
            case [index]:
                return index
            case [] if not isinstance(word, str) or word.lstrip("-").isdecimal():
                raise InputError(f"There is no class {word}: the model's classes count from 0 to {len(self) - 1}.")
            case []:
                hint = suggest(_plain(str(word)), self._by_name)
                raise InputError(f"The model has no class {word!r}.{hint} `gpatch classes` lists them.")
            case several:
                choices = " or ".join(f"{i} ({self.descriptions[i]})" for i in several)
                raise InputError(f"{word!r} names more than one class. Use its index or synset: {choices}.")

    def counterpart(self, index: int, name: str) -> int:
        """Our number for another model's class. The same number settles a name that two classes share."""
        return index if index in self.matches(name) else self.index(name)

    def search(self, word: str = "") -> list[dict[str, int | str]]:
        exact = self.matches(word)
        return [
            {"index": index, "name": description, "synset": self.synsets[index]}
            for index, description in enumerate(self.descriptions)
            if index in exact or _plain(word) in _plain(description)
        ]
