"""What users can rely on, as sentences, so that one comparison serves every kind of interface."""

from dataclasses import dataclass, field


@dataclass
class Surface:
    """A later version may offer more, but may not demand more of the callers of what was there before."""

    offers: set = field(default_factory=set)
    demands: set = field(default_factory=set)

    def offer(self, subject, *facts):
        self.offers.update((subject, fact) for fact in ("exists", *facts))

    def demand(self, subject, fact):
        self.demands.add((subject, fact))

    def breaks(self, earlier):
        """What would break for a user of `earlier`."""
        gone = {subject for subject, fact in earlier.offers - self.offers if fact == "exists"}
        changed = [(subject, fact) for subject, fact in earlier.offers - self.offers if subject not in gone]
        added = [each for each in self.demands - earlier.demands if (each[0], "exists") in earlier.offers]
        return sorted(
            [f"{subject} is gone" for subject in gone]
            + [f"{subject} no longer {fact}" for subject, fact in changed]
            + [f"{subject} now {fact}" for subject, fact in added]
        )
