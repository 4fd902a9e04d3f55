<?xml version="1.0" encoding="UTF-8"?>
<caps>
<server title="dhtsweep"/>
<limits default="{{ most }}" max="{{ most }}"/>
<searching>
<search available="yes" supportedParams="q"/>
{# Without "raw", Sonarr leaves apostrophes out of a title, and names that keep theirs are missed. #}
<tv-search available="yes" supportedParams="q,season,ep" searchEngine="raw"/>
<movie-search available="yes" supportedParams="q,year"/>
</searching>
<categories>
{% for number, (name, _) in categories.items() %}
<category id="{{ number }}" name="{{ name }}"/>
{% endfor %}
</categories>
</caps>
