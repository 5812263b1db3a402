<?xml version="1.0" encoding="utf-8"?>
<feed xmlns="http://www.w3.org/2005/Atom">
<title>forkwatch findings</title>
<id>urn:forkwatch:findings</id>
<author><name>forkwatch</name></author>
<link href="index.html"/>
<updated>{{ history.entries[-1].header.started if states else "1970-01-01T00:00:00Z" }}</updated>
{% for tracked in news %}
<entry>
<title>{{ tracked.finding.kind|capitalize }}: {{ phrases.headline(tracked.entry.summary, tracked.finding) }}</title>
<id>urn:forkwatch:finding:{{ finding_page(tracked) }}</id>
<link href="finding-{{ finding_page(tracked) }}.html"/>
<updated>{{ tracked.gone or tracked.first_seen }}T00:00:00Z</updated>
<content type="text">{{ phrases.details(tracked.entry.summary, tracked.finding)|join("\n") }}</content>
</entry>
{% endfor %}
</feed>
