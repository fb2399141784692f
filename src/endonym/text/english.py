"""Built-in English data: a list of common words, and sample passages. Both are model-written.

English is often mixed with text in small languages, and language identifiers mistake its close
relatives for it. The word list helps to separate them.
"""

import json
from importlib.resources import files
from itertools import accumulate

_WORDS = """
the of and to a in is that for it was on with as be you i are he at by this have from or not s
they his an but we will has had which can their all were been if one there more she her who would
your its about so when said up what out no also other my do people into than our them some time
these may only new after t two over any me him first should could such most like now how just many
then those years must where because us get make very being year made well through before even work
between way does did much under each both while see use back own know used need same day good
still here last during off however without three going down against life since take too another
think part why world find want go say around every long number right including never great might
until things information help come per upon shall within don state public says few government again
told home something went got mr took often better away among always called give found look although
later end set place old high really able large small little next several different whether rather
though yet less least already almost others themselves having across along towards further once
thing man men women children house week days month months times country case fact point
love let tell ever night side left put head hand name best group family school name power water
came become show keep general national young mean according later local open second today real
social full whole kind ago actually game order line money person area change system number play
business company party police week morning face far near nothing once everything done means known
saw read run live mind hard friend friends care light heart eyes death true dear free poor king god
earth land sea air fire war law body word words book story question hope feel leave turn bring hear
father mother child woman girl boy city town room door field air ground sun wind dead black white
red green blue dark deep cold strong wild sweet fair happy low past soon early four five ten half
hundred million am above below behind beyond down round ll ve re m d didn doesn isn seen left held
gave given making getting taken having looking working including following using asked added
president minister court report news members health service services support process program
development education community market economic political international university team season
page file data list check enter select view add click search save start stop close sign access
rights freedom everyone equal human nations united act article subject provided protection either
anything someone itself himself herself myself whose whom whatever nor thus therefore perhaps
probably simply quite enough together else ask try seem seems became began believe understand
course matter problem reason result form level type kind interest experience future history age
hour hours minutes moment lot bit sure possible important available likely certain common special
"""
ENGLISH_WORD_FREQUENCIES = {
    word: 0.11 / (rank + 2) for rank, word in enumerate(dict.fromkeys(_WORDS.split()))
}
"""The estimated relative frequency of each word, from its rough rank in the list by Zipf's law."""


def built_in_english(max_bytes: int | None = 5000) -> list[str]:
    """Return model-written English passages of about 1 kB each, in many genres.

    They measure forgetting when the user gives no English. The genres alternate, so the first
    passages that fit in `max_bytes` (at least one) are varied too. `None` returns all of them.
    """
    lines = (files(__package__) / "english.jsonl").read_text("utf-8").splitlines()
    texts = [json.loads(line)["text"] for line in lines]
    ends = accumulate(len(text.encode()) for text in texts)
    fitting = sum(max_bytes is None or end <= max_bytes for end in ends)
    return texts[: max(1, fitting)]
