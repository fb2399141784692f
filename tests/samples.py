"""A few model-written paragraphs in each language."""

WELSH = [
    "Mae'r cyngor sir wedi cyhoeddi y bydd y llyfrgell newydd yn agor ei drysau yn y gwanwyn, ar ôl dwy flynedd o waith.",
    "Dywedodd llefarydd fod y trigolion wedi bod yn amyneddgar iawn, a bod croeso i bawb ddod i weld yr adeilad drostynt eu hunain.",
    "Bydd ystafell arbennig ar gyfer plant, yn ogystal â chaffi bach sy'n gwerthu bwyd gan ffermwyr yr ardal bob dydd o'r wythnos.",
]
ENGLISH = [
    "The county council has announced that the new library will open its doors in the spring, after two years of building work.",
    "A spokesman said that the residents had been very patient, and that everyone was welcome to come and see it for themselves.",
    "There will be a special room for children, as well as a small cafe which sells food from the farmers of the area every day.",
]
IRISH = [
    "D'fhógair an chomhairle contae go n-osclóidh an leabharlann nua a doirse san earrach, tar éis dhá bhliain d'obair thógála.",
    "Dúirt urlabhraí go raibh muintir na háite an-fhoighneach, agus go bhfuil fáilte roimh gach duine teacht chun an foirgneamh a fheiceáil.",
]
SCOTS = [
    "The cooncil haes annoonced that the new library will open its doors in the spring, efter twa year o biggin wark in the toun.",
    "There will be a special room for the bairns, as weel as a wee cafe that sells food fae the fermers o the area ilka day.",
]
ARMENIAN = [
    "Քաղաքապետարանը հայտարարել է, որ նոր գրադարանը իր դռները կբացի գարնանը՝ երկու տարի տևած շինարարությունից հետո։",
    "Խոսնակն ասել է, որ բնակիչները շատ համբերատար են եղել, և բոլորը կարող են գալ ու սեփական աչքերով տեսնել շենքը։",
    "Երեխաների համար հատուկ սենյակ կլինի, ինչպես նաև փոքրիկ սրճարան, որտեղ ամեն օր կվաճառվի տեղական սնունդ։",
]
WESTERN_ARMENIAN = [
    "Քաղաքապետութիւնը յայտարարեց, թէ նոր գրադարանը իր դռները պիտի բանայ գարնան, եւ բոլորը կրնան գալ տեսնելու։"
]
NEPALI = [
    "नगरपालिकाले दुई वर्षको निर्माणपछि नयाँ पुस्तकालय आउने वसन्तमा खुल्ने घोषणा गरेको छ।",
    "प्रवक्ताले स्थानीय बासिन्दाहरू निकै धैर्यवान् रहेको र भवन हेर्न आउन सबैलाई स्वागत रहेको बताउनुभयो।",
    "त्यहाँ बालबालिकाका लागि छुट्टै कोठा हुनेछ र किसानहरूले उत्पादन गरेको खाना बेच्ने सानो पसल पनि रहनेछ।",
]
CHINESE = [
    "市政府宣布，新图书馆经过两年的建设，将于明年春天正式开放。",
    "发言人表示，居民们一直非常耐心，欢迎大家前来参观这座建筑。",
]
THAI = [
    "เทศบาลประกาศว่าห้องสมุดแห่งใหม่จะเปิดให้บริการในปีหน้าหลังจากก่อสร้างมาสองปี",
    "โฆษกกล่าวว่าชาวบ้านมีความอดทนมากและยินดีต้อนรับทุกคนให้มาเยี่ยมชมอาคาร",
]
ARABIC = [
    "أعلنت البلدية أن المكتبة الجديدة ستفتح أبوابها في الربيع بعد عامين من أعمال البناء في وسط المدينة."
]
CORNISH = [
    "Konsel an konteth re dheklaryas y hwra an lyverva nowydh ygeri hy darasow y'n gwenton, wosa diw vledhen a ober."
]
