"""Built-in English data: lists of common words, and sample passages. All are model-written.

English is often mixed with text in small languages, and language identifiers mistake its close
relatives for it. The word lists help to separate them.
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

_SHORT_WORDS = """
a ace act ad add ado ads age ago aid ail aim air ale all am amp an and ant any ape app apt arc are
ark arm art as ash ask at ate awe axe bad bag ban bar bat bay be bed bee beg bet bib bid big bin
bio bit boa bob bog boo bot bow box boy bra bud bug bum bun bus but buy by bye cab can cap car cat
chi cod cog con cop cot cow coy cry cub cue cup cut dab dad dam day den dew did die dig dim din dip
do dog dot dpi dry dub due dug duo dye ear eat ebb eco eel eg egg ego elf elk elm end era err etc
eve ewe ex eye fad fan far fat fax fed fee few fig fin fir fit fix flu fly foe fog for fox fry fun
fur gag gap gas gay gel gem get gig gin go god got gum gun gut guy gym had ham has hat hay he hem
hen her hey hi hid him hip his hit hob hog hop hot how hub hue hug hum hut i ice icy id ie if ii
iii ill in ink inn ion ire is it its iv ivy ix jab jam jar jaw jet job jog joy jug key kid kin kit
lab lad lag lap law lax lay led leg let lid lie lip lit log lot low mad man map mat max may me men
met mid min mix mob mom mop mow mud mug mum my nab nap net new nil no nod non nor not now nun nut
oak oar oat odd of off oh oil ok old on one opt or orb ore our out owe owl own ox oz pad pal pan
par pat paw pay pea peg pen per pet pi pie pig pin pit ply pod pop pot pro pry pub pun pup put rag
ram ran rap rat raw ray red ref rib rid rig rim rip rob rod rot row rub rug rum run rye sad sap sat
saw say sea sec see set sew sex she shy sin sip sir sit six ski sky sly so sob son sow soy spa spy
sub sue sum sun tab tag tan tap tar tax tea ten the thy tie tin tip to toe ton too top tow toy try
tub tug two up ups urn us use van vat vet vex vi via vie vii vow wag war was wax way we web wed wet
who why wig win wit woe won wow xi xii yen yes yet you zip zoo
"""
ENGLISH_SHORT_WORDS = frozenset(_SHORT_WORDS.split())
"""Nearly all the words of up to three letters, with a vowel, that modern English has in use."""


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
