"""Language codes. A language is data: no code branches on one."""


def language_code(given: str) -> str:
    """The three-letter ISO 639 code for a tag such as `cy`, `cym` or `cy_GB`."""
    from langcodes import Language

    try:
        language = Language.get(given, normalize=False)
        if language.is_valid() and language.language:
            return language.to_alpha3()
    except (ValueError, LookupError):
        pass
    raise ValueError(f"'{given}' is not an ISO 639 language code, such as cym or hye.")


def language_name(code: str) -> str:
    """CLDR's English name for a language, or the code itself if it has none."""
    from babel import Locale
    from langcodes import Language

    try:
        return str(Locale("en").languages.get(Language.get(code).language or code, code))
    except ValueError:
        return code
