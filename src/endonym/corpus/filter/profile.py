"""`profile`, and the profile that `clean` and `filter` work from."""

from collections.abc import Sequence

from endonym.checks.langid import identifier_file, load_identifier
from endonym.checks.profile import Profile, from_code, from_sample, main_scripts
from endonym.corpus.language_steps import LanguageStep, LearnProfile
from endonym.data.corpus import Corpus, open_corpus
from endonym.data.corpus_writer import unread_warnings
from endonym.data.read_options import Reading
from endonym.data.sampling import sampled_texts
from endonym.pipeline.errors import UserError
from endonym.pipeline.job import Job
from endonym.pipeline.manifest import Outcome, Table
from endonym.pipeline.sources import Source
from endonym.text.cleaning import clean
from endonym.text.languages import language_name

SAMPLE_BYTES = 3_000_000


def learn_profile(step: LearnProfile, job: Job) -> Outcome:
    """Learn from a sample once, to read it and to filter several corpora alike."""
    corpus = open_corpus(job, job.sources["corpus"], Reading(language=step.language))
    profile = _from_reference(step, step.language, job, corpus)
    profile.save(job.out)
    return Outcome(
        summary=f"a profile of {language_name(step.language)}",
        warnings=[*caveats(profile), *unread_warnings([corpus])],
        tables=[describe(profile)],
        licenses=corpus.licenses,
    )


def profile_for(step: LanguageStep, language: str, job: Job, corpus: Corpus) -> Profile:
    """A stored profile, one learned from the reference, or what the code alone says."""
    references = job.sources["reference"]
    if len(references) == 1 and references[0].manifest and references[0].manifest.kind == "profile":
        return _stored(references[0], step, language, job)
    if references:
        reference = open_corpus(job, references, Reading(language=language), whole=True)
        return _from_reference(step, language, job, reference)
    profile = from_code(language, step.script, load_identifier(identifier_file(job)))
    # For a language that CLDR does not know, the corpus says how it is written.
    profile.scripts = profile.scripts or main_scripts(_texts(corpus))
    return profile


def _stored(source: Source, step: LanguageStep, language: str, job: Job) -> Profile:
    profile = Profile.load(source.path)
    identifier = load_identifier(identifier_file(job)).name
    if (profile.language, profile.identifier) != (language, identifier):
        raise UserError(
            f"{source.name} is a profile of {profile.language} for {profile.identifier}, "
            f"not of {language} for {identifier}."
        )
    if step.script or step.unlike:
        raise UserError(f"{source.name} is a finished profile: give --script and --unlike to that.")
    return profile


def _from_reference(step: LanguageStep, language: str, job: Job, reference: Corpus) -> Profile:
    identifier, texts = load_identifier(identifier_file(job)), _texts(reference)
    known = from_code(language, step.script, identifier)
    if not step.script:
        found = main_scripts(texts)
        # A sample with much English in it must not make Latin a script of Armenian.
        extra = found[:1] if known.scripts else found
        known.scripts = tuple(dict.fromkeys([*extra, *known.scripts]))
    unlike = {s.name: _texts(open_corpus(job, [s], whole=True)) for s in job.sources["unlike"]}
    return from_sample(known, texts, unlike, identifier)


def _texts(corpus: Corpus) -> list[str]:
    return [clean(text[:SAMPLE_BYTES]) for text in sampled_texts(corpus, SAMPLE_BYTES)]


def caveats(profile: Profile) -> list[str]:
    """What this profile cannot tell, and what would help."""
    name = language_name(profile.language)
    if not profile.uses_identifier:
        dropped, related = _names(profile.distant_languages()), _names(profile.mistaken_for)
        return [
            f"{profile.identifier} does not know {name}, so it is judged by script "
            f"({', '.join(profile.scripts)}). "
            + (f"Text in {dropped} is dropped. " if dropped else "")
            + "Other languages in that script stay"
            + (f", and so does {related}, which is too like {name}" if related else "")
            + ". Give a --reference sample of good text to tell them apart."
        ]
    untold = [tag for tag in profile.mistaken_for if tag not in profile.unlike]
    if not untold or set(profile.unlike) - {"en"}:
        return []
    remedy = "Give a sample of that as --unlike" if profile.words else "Give a --reference sample"
    return [
        f"{profile.identifier} takes {name} for {_names(untold)}, so those are judged by script "
        f"{'and spelling ' if profile.words else ''}alone, and may stay. {remedy}."
    ]


def describe(profile: Profile) -> Table:
    """The profile, for people."""
    facts = {
        "scripts": ", ".join(profile.scripts),
        "identifier": profile.identifier if profile.uses_identifier else "none",
        "taken for": _names(profile.mistaken_for),
        "told by their stop words": _names(profile.distant_languages()),
        "told by its words from": _names(list(profile.unlike)),
        "commonest words": " ".join(profile.stop_words()[:12]),
        "letters, at least": f"{profile.min_letters:.0%}",
        "stop words, at least": profile.words and f"{profile.min_stop_words:.1%}",
        "unlikely letters, at most": profile.words and f"{profile.max_surprises:.1%}",
    }
    rows = [[name, value] for name, value in facts.items() if value]
    return Table(title="Profile", columns=["language", language_name(profile.language)], rows=rows)


def _names(tags: Sequence[str]) -> str:
    return ", ".join(map(language_name, tags))
