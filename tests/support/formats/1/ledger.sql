BEGIN TRANSACTION;
CREATE TABLE holds (id TEXT PRIMARY KEY, session TEXT NOT NULL, amount INTEGER NOT NULL, expires REAL NOT NULL);
CREATE TABLE payments (
        nonce TEXT PRIMARY KEY, time REAL NOT NULL, session TEXT NOT NULL, notebook TEXT NOT NULL,
        provider TEXT NOT NULL, payer TEXT NOT NULL, payee TEXT NOT NULL, amount INTEGER NOT NULL,
        rival INTEGER NOT NULL DEFAULT 0, valid_before INTEGER NOT NULL,
        status TEXT NOT NULL DEFAULT 'unknown', transaction_hash TEXT NOT NULL DEFAULT '',
        counted INTEGER AS (CASE status WHEN 'unspent' THEN 0 ELSE max(amount, rival) END));
INSERT INTO "payments" VALUES('0x1111111111111111111111111111111111111111111111111111111111111111',1798894800.0,'0123456789abcdef','tour.ipynb','sandboxd','0xaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa','0xbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb',2000,0,1,'settled','0xcccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccccc');
INSERT INTO "payments" VALUES('0x2222222222222222222222222222222222222222222222222222222222222222',1798894800.0,'0123456789abcdef','tour.ipynb','payweave','0xaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa','0xbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb',10000,0,1,'unknown','');
CREATE TABLE rentals (sandbox_id TEXT PRIMARY KEY, origin TEXT NOT NULL, gpu TEXT NOT NULL,
        expires REAL NOT NULL, notebook TEXT NOT NULL, pid INTEGER NOT NULL, token TEXT NOT NULL);
CREATE TABLE totals (kind TEXT, key, amount INTEGER NOT NULL, PRIMARY KEY (kind, key)) WITHOUT ROWID;
INSERT INTO "totals" VALUES('minute',29981580,12000);
INSERT INTO "totals" VALUES('session','0123456789abcdef',12000);
CREATE INDEX by_time ON payments (time);
CREATE INDEX still_open ON payments (time) WHERE status = 'unknown' OR rival > 0;
CREATE TRIGGER added AFTER INSERT ON payments BEGIN INSERT INTO totals VALUES ('minute', CAST(NEW.time / 60 AS INTEGER), NEW.counted), ('session', NEW.session, NEW.counted)
    ON CONFLICT (kind, key) DO UPDATE SET amount = amount + excluded.amount; END;
CREATE TRIGGER changed AFTER UPDATE ON payments BEGIN INSERT INTO totals VALUES ('minute', CAST(NEW.time / 60 AS INTEGER), NEW.counted - OLD.counted), ('session', NEW.session, NEW.counted - OLD.counted)
    ON CONFLICT (kind, key) DO UPDATE SET amount = amount + excluded.amount; END;
COMMIT;
PRAGMA user_version = 1;
