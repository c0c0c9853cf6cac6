SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;
CREATE SCHEMA eventstore;
SET default_tablespace = '';
SET default_table_access_method = heap;
CREATE TABLE eventstore.logs (
    number integer NOT NULL,
    name text NOT NULL,
    log_id uuid NOT NULL,
    format integer NOT NULL,
    role text NOT NULL,
    head bigint DEFAULT 0 NOT NULL,
    last_erasure bigint DEFAULT 0 NOT NULL,
    purged_erasure bigint DEFAULT 0 NOT NULL
)
WITH (fillfactor='10');
ALTER TABLE eventstore.logs ALTER COLUMN number ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME eventstore.logs_number_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);
CREATE TABLE eventstore.records_1 (
    seq bigint NOT NULL,
    record bytea NOT NULL
);
ALTER TABLE ONLY eventstore.records_1 ALTER COLUMN record SET STATISTICS 0;
CREATE TABLE eventstore.version (
    version integer NOT NULL
);
INSERT INTO eventstore.logs OVERRIDING SYSTEM VALUE VALUES (1, 'frozen', '29e1ca84-241c-4e34-97e8-339bc84da463', 1, 'primary', 5, 4, 4);
INSERT INTO eventstore.records_1 VALUES (1, '\x0008debb9dcf32e491a8432bfa25f6c15e8750081f90fc96d07f13029e727806e9450000000000000000000000000000000000000000000000000000000000000000000000000000000100064bf535af10000142d1f9f82675d3f17e0379ab37ddaf2e3d9caa6d656d6f72792e707574a764656661756c74a4686f6d6581a576616c7565a5506172697301c0c0c090a6686f6d652d31c000');
INSERT INTO eventstore.records_1 VALUES (2, '\x00cd2826c7caea7d7ac0d280e065123cd5faae0eeb1d83116e51f1abe975bf3ce14508debb9dcf32e491a8432bfa25f6c15e8750081f90fc96d07f13029e727806e9000000000000000200064bf535af1000015896084e9638b68853d896bc7f74744f6059220c69e9b2c2b7e071b34b3990a7110000000000000004');
INSERT INTO eventstore.records_1 VALUES (3, '\x00c6addaed3cb47988de435eda8da63103eab9a59d19e490cea8bdb3d42901e4d245cd2826c7caea7d7ac0d280e065123cd5faae0eeb1d83116e51f1abe975bf3ce1000000000000000300064bf535af10000042df0949dc5ad0337e4303c7e3bba5a6f39cb26576656e7473746f72652e72657175657374a92e7265717565737473c081a6616374696f6ea5657261736501c0c0c090c0c000');
INSERT INTO eventstore.records_1 VALUES (4, '\x0034a36bd8ff37208fc036242e13efc5da9c7a9cd3b550719c80a22a8f7a54c4c345c6addaed3cb47988de435eda8da63103eab9a59d19e490cea8bdb3d42901e4d2000000000000000400064bf535af10000342f00e5137f2fcf59492b170bdaedad8419cb26576656e7473746f72652e65726173757265a42e6c6f67c081a66572617365649192020201c0c0c090c0c000');
INSERT INTO eventstore.records_1 VALUES (5, '\x0029299d55c987ec8c6f0ed9467de24e558051937ce7d1e5c660bbc63f59aee87b4534a36bd8ff37208fc036242e13efc5da9c7a9cd3b550719c80a22a8f7a54c4c3000000000000000500064bf535af10000142b97812f4962ee774c1e7baf7c125a4d09caa6d656d6f72792e707574a764656661756c74a4686f6d6581a576616c7565a44f736c6f01c0c0c090c0c000');
INSERT INTO eventstore.version VALUES (1);
SELECT pg_catalog.setval('eventstore.logs_number_seq', 1, true);
ALTER TABLE ONLY eventstore.logs
    ADD CONSTRAINT logs_name_key UNIQUE (name);
ALTER TABLE ONLY eventstore.logs
    ADD CONSTRAINT logs_pkey PRIMARY KEY (number);
ALTER TABLE ONLY eventstore.records_1
    ADD CONSTRAINT records_1_seq PRIMARY KEY (seq);
