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
INSERT INTO eventstore.logs OVERRIDING SYSTEM VALUE VALUES (1, 'frozen', '13324132-fc67-4dce-a5b2-62ba1bbd4fdf', 1, 'primary', 5, 4, 4);
INSERT INTO eventstore.records_1 VALUES (1, '\x00f8b9e13d716d060a344fdb5cca26a98efc19fb4ca5d2c908b3e3e0c86dba238e450000000000000000000000000000000000000000000000000000000000000000000000000000000100064bf535af1000014286c43df67f637b5bf7ca836db66670bc9caa6d656d6f72792e707574a764656661756c74a4686f6d6581a576616c7565a5506172697301c0c0c090a6686f6d652d31c000');
INSERT INTO eventstore.records_1 VALUES (2, '\x00488cc2a02602d21a0064e20aad9e178442c687ce67f453044fe74238aa09b88845f8b9e13d716d060a344fdb5cca26a98efc19fb4ca5d2c908b3e3e0c86dba238e000000000000000200064bf535af100001582c2d152b3f394665271e73b9c316c1eca3a6ae1b04905a7e930bbd00a00710900000000000000004');
INSERT INTO eventstore.records_1 VALUES (3, '\x00f785d3a3f317f1c03fbd020727ddb2e3928f75dd0deb3c2d2adea2409e980a9045488cc2a02602d21a0064e20aad9e178442c687ce67f453044fe74238aa09b888000000000000000300064bf535af1000004283bbd49c90b2f7e48b79425aae76f7ab9cb26576656e7473746f72652e72657175657374a92e7265717565737473c081a6616374696f6ea5657261736501c0c0c090c0c000');
INSERT INTO eventstore.records_1 VALUES (4, '\x00cda725d11367bf6e7674ff75280ae76f4d45536f832bb666b68bbd69629a2eaa45f785d3a3f317f1c03fbd020727ddb2e3928f75dd0deb3c2d2adea2409e980a90000000000000000400064bf535af100003427c5df380c783b8f7db39c0389717e7619cb26576656e7473746f72652e65726173757265a42e6c6f67c081a66572617365649192020201c0c0c090c0c000');
INSERT INTO eventstore.records_1 VALUES (5, '\x00c224354a2b1579dd2ac36fee67e26e09dae039775a474d303519384c5e3a9a1345cda725d11367bf6e7674ff75280ae76f4d45536f832bb666b68bbd69629a2eaa000000000000000500064bf535af100001429e80ed6c5ea31f17884f262cbe9838639caa6d656d6f72792e707574a764656661756c74a4686f6d6581a576616c7565a44f736c6f01c0c0c090c0c000');
INSERT INTO eventstore.version VALUES (1);
SELECT pg_catalog.setval('eventstore.logs_number_seq', 1, true);
ALTER TABLE ONLY eventstore.logs
    ADD CONSTRAINT logs_name_key UNIQUE (name);
ALTER TABLE ONLY eventstore.logs
    ADD CONSTRAINT logs_pkey PRIMARY KEY (number);
ALTER TABLE ONLY eventstore.records_1
    ADD CONSTRAINT records_1_seq PRIMARY KEY (seq);
